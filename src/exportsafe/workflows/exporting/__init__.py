"""The steps of `export`: building the graph, choosing where to verify it, and what to do if that fails."""
