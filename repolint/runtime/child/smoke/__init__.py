"""`--smoke`: real loads and runs, under each way of placing the weights."""
