"""Moving averages and exponential smoothing, with or without seasons, for one series or thousands."""

from fastmine.forecast.auto import AutoSmoothing
from fastmine.forecast.averages import MovingAverage, moving_average
from fastmine.forecast.holt_winters import HoltWinters
from fastmine.forecast.naive import SeasonalNaive
from fastmine.forecast.smoothing import Brown, ExponentialSmoothing, Holt, exponential_average

__all__ = [
    "AutoSmoothing",
    "Brown",
    "ExponentialSmoothing",
    "Holt",
    "HoltWinters",
    "MovingAverage",
    "SeasonalNaive",
    "exponential_average",
    "moving_average",
]
