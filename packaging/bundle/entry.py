"""What a bundle starts."""

import os
import sys

from calotype_app.launch import main

if sys.platform == "linux":
    # The bundle's libraries are for this process, not for the file manager that it may open.
    os.environ.pop("LD_LIBRARY_PATH", None)
    if "LD_LIBRARY_PATH_ORIG" in os.environ:
        os.environ["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH_ORIG"]

if sys.argv[1:2] == ["--first-try"]:  # started by calotype.runtime.first_try
    from calotype.runtime import first_try

    first_try.main(*sys.argv[2:])

sys.exit(main())
