"""Planning a run of the workflow, and keeping results/ in order."""
