"""Result folders of any kind, opened again."""
