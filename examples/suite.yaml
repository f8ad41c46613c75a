# Small enough for both example kernels: every layout, then batches with padded storage.
problems:
  - {type: SSS, layout: [NN, NT, TN, TT], size: [33, 21, 70]}
  - {type: SSS_TN, size: [33, 21, 70], batch: 2, lda: 72, ldb: 80, ldd: 40, stride_d: 1000}
