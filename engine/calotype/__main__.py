"""`python -m calotype`: the command line."""

from calotype.cli import main

raise SystemExit(main())
