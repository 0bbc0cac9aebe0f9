"""The classic learners of coded tables: ID3, CHAID, ID4, ID5R and PRISM."""
