"""LeNet on Fashion-MNIST, with the convolutions left to the caller."""
