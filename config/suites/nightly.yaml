# Sweeps one thing at a time, and ends with the max-achievable-FLOPs problems.
problems:
  # Depth
  - type: &main [BBS, HHS, SSS, tf32x3, tf32x1, F8BS, F8F8S, MX_F8BS, MX_F4BS]
    layout: TN
    m: 130
    n: 66
    k: [1, 7, 32, 33, 127, 256, 1031, 4096, 16384, 65536]

  # Layouts
  - {type: *main, layout: [NN, NT, TN, TT], size: [514, 386, 2080]}

  # Skinny and ragged shapes
  - type: [BBS, HHS, F8BS, MX_F4BS]
    layout: TN
    size:
      - [1, 1, 4096]
      - [1, 4096, 4096]
      - [4096, 1, 4096]
      - [7168, 16, 2048]
      - [16, 7168, 2048]
      - [255, 257, 513]
      - [1023, 1025, 1055]

  # The other element types, and mixed ones
  - type: [BSS, HSS, DDD, CCC, ZZZ, I8II, F8HS, F8SS, B8BS, B8B8S, F8B8BS, B8F8BS,
           MX_B8BS, MX_F6BS, MX_B6BS, MX_F8F4BS, MX_F4SS, NV_F4BS, BLK_F8BS]
    layout: TN
    size: [[132, 68, 256], [260, 132, 4096]]
  # int8 inputs cannot be scaled down, so alpha = 2^-14 keeps the output from saturating
  - {type: I8I8S_TN, size: [[132, 68, 256], [260, 132, 4096]], alpha: 0.00006103515625}

  # Data
  - {type: *main, layout: TN, size: [130, 66, 8192], recipe: [normal, positive, integers]}
  - {type: [BBS, HHS, SSS, tf32x3, F8BS], layout: TN, size: [130, 66, 2048], recipe: [trig, hpl, rand_int]}
  - {type: [BBS, SSS], layout: TN, size: [130, 66, 2048], recipe: [wide, trig_float]}

  # Epilogues, batches and padded storage
  - {type: &fused [BBS_TN, HHS_TN, F8BS_TN], size: &size [257, 129, 1031], alpha: [1, -0.75], beta: [1, 2]}
  - {type: *fused, size: *size, bias: f32, activation: [none, relu, gelu]}
  - {type: *fused, size: *size, bias: f32, activation: swish}
  - {type: *fused, size: *size, activation: clamp, activation_args: [-8, 8]}
  - {type: *fused, size: *size, alpha_vector: true, bias: f32, bias_per_column: [false, true]}
  - {type: *fused, size: *size, batch: [2, 5], beta: 1}
  - {type: *fused, size: *size, batch: 2, lda: 1040, ldb: 1056, ldc: 264, ldd: 272, beta: 1}
  - {type: [F8BS_TN, F8F8S_TN], size: *size, a_scale: [scalar, vector], b_scale: [scalar, vector]}
  - {type: F8F8S_TN, size: *size, a_scale: scalar, b_scale: scalar, beta: 1, c_scale: true, d_scale: true}

  - {type: [BBS_TN, F8F8S_TN, MX_F8BS_TN, MX_F4BS_TN], size: [4096, 4096, 65536], recipe: uniform}
