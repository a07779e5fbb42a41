"""Terminal text, JSON, JUnit, Markdown and HTML, all from one result type."""
