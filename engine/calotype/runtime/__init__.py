"""Chooses a device, plans a job's memory on it, and runs the job's graphs."""

import logging

from calotype.runtime.devices import gpu_troubles, list_devices, try_gpus_again
from calotype.runtime.job import JobPlan, Stage
from calotype.runtime.runtime import Runtime

__all__ = ["JobPlan", "Runtime", "Stage", "gpu_troubles", "list_devices", "try_gpus_again"]

# A script that sets up no logging hears of failures through events and errors alone.
logging.getLogger("calotype").addHandler(logging.NullHandler())
