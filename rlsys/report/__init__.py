"""What people look at: progress, reports and replays."""
