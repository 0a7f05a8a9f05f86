"""Operations under torch's and JAX's transforms, such as compile, export, jit and vmap."""
