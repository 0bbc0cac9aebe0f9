"""Moving averages and exponential smoothing. A batch of series is a (series, times) array with NaN for a gap."""
