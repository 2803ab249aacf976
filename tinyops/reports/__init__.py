"""Reports present results to people, as HTML pages, charts and Markdown summaries."""
