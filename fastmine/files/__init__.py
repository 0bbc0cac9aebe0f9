"""Files in and out: tables to learn from, and saved models."""
