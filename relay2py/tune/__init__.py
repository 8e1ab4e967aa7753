"""Searching for faster kernels, and recording them for later conversions. See docs/tuning.md."""

from relay2py.tune.budget import tune
from relay2py.tune.report import KernelReport, Report

__all__ = ["KernelReport", "Report", "tune"]
