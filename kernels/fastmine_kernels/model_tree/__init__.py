"""Model trees: prediction (`equations`), M5 and M5P (`m5`), and the default (`rows`, `search`, `winsorizing`)."""
