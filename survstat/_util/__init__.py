"""What every layer may use: errors, argument checks, reports, threads and ordering."""
