"""What the leading provider tells people: metrics, history and notifications. It changes no host."""
