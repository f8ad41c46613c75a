"""The terminal summary, and the HTML, JSON and JUnit reports."""
