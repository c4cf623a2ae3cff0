"""What a run leaves: its folder, findings, page, figures, trace and captures. It reads results only."""
