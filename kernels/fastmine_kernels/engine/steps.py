"""What the kernels of all split policies share: the record of an open node, and the steps that split one.

An open node is a range of the rows that is yet to become a leaf or a split. A policy's `grow` kernel takes a set of
steps as an argument. Given `ALL_STEPS`, one thread takes node after node off a stack. Given a single step, it does a
part of that step for the top node, so that several threads can share a large one.
"""

import numpy as np

OPEN_NODE = np.dtype([("start", np.int64), ("rows", np.int64), ("depth", np.int64)])

# In the order in which they are taken. Those marked * are only for binary trees, which a team grows: see `team.py`.
# Those marked ** are only for their large nodes, and only if many threads are free: see `parts.py`.
TAKE = 1  # * take the node off the stack
COUNT = 2  # * count a root's rows into a histogram that is kept
GATHER = 4  # * copy the rows' targets and weights side by side
OPEN = 8  # total the node's targets, and record it as a leaf
SEARCH = 16  # find the best split of each column
CHOOSE = 32  # record the best of those
MARK = 64  # * look up each row's value in the winning column
ROUTE = 128  # partition the rows among the children
JOIN = 256  # ** join the parts in which that was done
PUSH = 512  # * push the children on the stack, as other trees do in ROUTE
RELABEL = 1024  # ** give each entry of each list its row's destination
PARTITION = 2048  # partition each list as the rows were
SUBTRACT = 4096  # * count the smaller child, and take it from the kept histogram
FINISH = 8192  # * free that histogram, unless a child has inherited it
ALL_STEPS = 2 * FINISH - 1 - (JOIN | RELABEL)
