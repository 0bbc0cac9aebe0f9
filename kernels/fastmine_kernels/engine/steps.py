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
TALLY = 16  # ** tally the blocks of the lists, which SEARCH does otherwise
SEARCH = 32  # find the best split of each column
CHOOSE = 64  # record the best of those
MARK = 128  # * look up each row's value in the winning column
ROUTE = 256  # partition the rows among the children
JOIN_ROWS = 512  # ** join the parts in which that was done
PUSH = 1024  # * push the children on the stack, as other trees do in ROUTE
PARTITION = 2048  # partition each list as the rows were
JOIN_LISTS = 4096  # ** join the parts in which that was done
SUBTRACT = 8192  # * count the smaller child, and take it from the kept histogram
FINISH = 16384  # * free that histogram, unless a child has inherited it
ALL_STEPS = 2 * FINISH - 1 - (TALLY | JOIN_ROWS | JOIN_LISTS)
