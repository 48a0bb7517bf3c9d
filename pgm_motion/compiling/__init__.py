"""Recording tensor work once, and replaying it. This package knows nothing of Pyro.

It watches torch's dispatcher while a function runs, and gives each number that depends on the inputs a node. Views and
indexing move only the nodes' numbers. Equal nodes are merged, so what a loop repeats is done once, and the rest are
sorted into runs of one operation. An engine joins a tape as one step with a gradient of its own.
"""
