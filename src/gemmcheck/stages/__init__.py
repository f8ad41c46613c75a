"""What each rule of the workflow does, and the plan that wires them."""
