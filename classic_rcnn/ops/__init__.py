"""Operations on tensors. Each is one function, with a faster kernel behind it where that was measured."""
