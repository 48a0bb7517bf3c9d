"""Recording a function's tensor work once, and replaying it and its gradient with no Python for each operation."""
