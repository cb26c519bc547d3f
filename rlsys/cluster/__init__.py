"""What a private Ray and an upload to a cluster need."""
