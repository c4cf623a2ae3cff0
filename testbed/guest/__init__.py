"""The User-Mode Linux guest that gives the virtual clock."""
