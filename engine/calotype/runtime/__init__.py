"""Chooses a device, plans a job's memory on it, and runs the job's graphs."""

from calotype.runtime.devices import list_devices
from calotype.runtime.job import JobPlan, Stage
from calotype.runtime.runtime import Runtime

__all__ = ["JobPlan", "Runtime", "Stage", "list_devices"]
