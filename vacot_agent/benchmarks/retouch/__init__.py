"""How well blending keeps a change and undoes drift, measured with an editor whose change is known."""
