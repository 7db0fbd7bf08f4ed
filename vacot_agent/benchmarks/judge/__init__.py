"""How far a judge can be trusted: `vacot eval judge FOLDER`."""
