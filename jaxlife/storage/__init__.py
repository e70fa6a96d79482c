"""What is kept on disk. Nothing here knows what the arrays that it stores are for."""
