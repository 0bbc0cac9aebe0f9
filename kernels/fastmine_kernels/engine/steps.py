"""What the kernels of all split policies share: the record of an open node, and the steps that split one.

An open node is a range of the rows that is yet to become a leaf or a split. A policy's `grow` kernel takes a set of
steps as an argument. Given `ALL_STEPS`, one thread takes node after node off a stack. Given a single step, it does a
part of that step for the top node, so that several threads can share a large one.
"""

import numpy as np

OPEN_NODE = np.dtype([("start", np.int64), ("rows", np.int64), ("depth", np.int64)])

OPEN = 1  # total the node's targets, and record it as a leaf
SEARCH = 2  # find the best split of each column
CHOOSE = 4  # record the best of those
MARK = 8  # look up each row's value in the winning column
ROUTE = 16  # partition the rows among the children, and push those on the stack
PARTITION = 32  # partition each sorted list in the same way
ALL_STEPS = OPEN | SEARCH | CHOOSE | MARK | ROUTE | PARTITION
