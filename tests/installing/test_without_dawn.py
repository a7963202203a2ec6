import json
import subprocess
import sys

import numpy as np
from PIL import Image

from tests.conftest import only_portable
from tests.demo import cases
from tests.support.pictures import psnr

WITHOUT_DAWN = """
import sys
sys.modules["wgpudawn"] = None
from calotype.cli import main
sys.exit(main())
"""


@only_portable
def test_the_gpu_still_generates(path_options, tmp_path):
    file = tmp_path / "out.png"
    job = f"--size 128x96 --steps 4 --sampler euler --schedule normal --seed {cases.SEED}"
    arguments = ["generate", cases.PROMPT, *job.split(), "--device", "gpu", "--json", "-o", file]
    command = [sys.executable, "-c", WITHOUT_DAWN, *arguments]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert not report["device"].startswith("CPU")
    with Image.open(file) as image:
        assert psnr(np.array(image), cases.reference("small")) >= 40
