"""What every layer uses: errors, typed attributes, and other libraries' private names."""
