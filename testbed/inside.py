"""The first program inside a run. It becomes the supervisor, whose imports must be trimmed before they start."""

from trainbed.testbed.lean_libraries import import_supervisor

if __name__ == "__main__":
    import_supervisor().main()
