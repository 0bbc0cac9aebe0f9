"""Moving averages and exponential smoothing, for one series or thousands."""

from fastmine.forecast.averages import MovingAverage, moving_average
from fastmine.forecast.smoothing import Brown, ExponentialSmoothing, Holt, exponential_average

__all__ = ["Brown", "ExponentialSmoothing", "Holt", "MovingAverage", "exponential_average", "moving_average"]
