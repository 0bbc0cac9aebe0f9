"""The parameters and attributes that several forecasters describe alike."""

PARTS = {
    "series": """
        y : array-like, Series or frame
            A series, or a table with a column for each. NaN is a gap.
    """,
    "later": """
        y : float, array-like, Series or frame
            One value or row, or a series or table of them.
    """,
    "steps": """
        steps : int, default=1
            How far ahead to forecast.
    """,
    "level": """
        level : float, default=0.95
            The probability that the bounds hold the value.
    """,
    "origin": """
        origin : {"series", "table"}, default="series"
            Whether each series is forecast from its own last known value, or all from the last row.
    """,
    "alpha": """
        alpha : float, default=None
            From 0 to 1: the weight of the newest value. None fits it to each series, for the least one-step error.
    """,
    "smoothing": """
        start : {"auto", "first", "fitted"}, default="auto"
            "first" starts at the first value with no trend, and "fitted" where the errors are least. "auto" is "first"
            if every constant is given.
        {origin}
        {n_jobs}
    """,
    "alpha_": """
        alpha_ : float, or one for each series
            The level's smoothing constant.
    """,
    "state_": """
        level_, trend_ : float, or one for each series
            The level and the trend after the last value. The trend is 0 if the method has none.
        rmse_ : float, or one for each series
            The root mean squared error of the one-step forecasts of all values so far.
    """,
    "seasonal_": """
        model_ : str, or one for each series
            The kind of trend and season, in words.
        alpha_, beta_, gamma_, phi_ : float, or one for each series
            The smoothing constants of the level, the trend and the season, and the damping.
        season_length_ : int, or one for each series
            The steps in a season, which is 1 without one.
        seasons_ : ndarray of shape (n_series, longest season)
            The seasonal terms, from the step after each series' last known value.
        aicc_ : float, or one for each series
            Akaike's criterion, corrected for short series. Lower is better.
        {state_}
    """,
    "holt": """
        >>> from fastmine.forecast import Holt
        >>> model = Holt(0.5, 0.5).fit([10, 12, 15, 16, 19])
    """,
}
