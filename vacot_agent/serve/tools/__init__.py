"""The server's jobs as tools for a language model. `toolbox` does the work, and `langchain` and `mcp` are thin."""
