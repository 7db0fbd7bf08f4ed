"""Named subjects: a library of folders, and `@name` in a request."""

from vacot_agent.subjects.library import Kind, Library, Subject

__all__ = ["Kind", "Library", "Subject"]
