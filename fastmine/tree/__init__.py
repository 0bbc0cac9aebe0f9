"""The single trees: CART, C4.5, ID3, CHAID, and the incremental ID4 and ID5R."""
