"""What users keep: fitted attributes, files and pickles. None of it names the engine."""
