"""The classic learners of categories: ID3, CHAID, ID4, ID5R and PRISM. They cut numbers into intervals first."""
