class ScoreKernel:
    n_rows: int
    room: int
