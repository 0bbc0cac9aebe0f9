"""What the single trees add to the engine: C4.5, the multiway searches, and incremental growth."""
