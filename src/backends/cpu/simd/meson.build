# Builds the loops once for each instruction set and defines `simd_objects`,
# which belong among the library's sources. ../runtime/isa.cc lists the same sets.

simd_sources = files(
  'fft/fft.cc',
  'gemm/gemm.cc',
  'linalg/linalg.cc',
  'math/elementwise.cc',
  'nn/attention.cc',
  'nn/convolution.cc',
  'nn/normalization.cc',
  'nn/pooling.cc',
  'table.cc',
  'vector_table.cc',
)

simd_is_elf = host_machine.system() not in ['darwin', 'windows', 'cygwin']

if host_machine.cpu_family() == 'aarch64'
  simd_sets = {'neon': []}
elif host_machine.cpu_family() == 'x86_64'
  simd_sets = {'sse2': []}
  # Sets beyond the baseline are safe only where their objects can be sealed.
  if not get_option('wide_vectors')
    library_args += '-DTAPEFLOW_NO_WIDE_VECTORS'
  elif simd_is_elf
    simd_avx2 = ['-mavx2', '-mfma', '-mf16c']
    simd_avx512 = simd_avx2 + [
      '-mavx512f',
      '-mavx512cd',
      '-mavx512dq',
      '-mavx512bw',
      '-mavx512vl',
    ]
    if cpp.get_id() == 'gcc'
      # GCC 12 warns about the undefined vectors inside its own intrinsics.
      simd_avx512 += ['-Wno-uninitialized', '-Wno-maybe-uninitialized']
    endif
    simd_sets += {'avx2': simd_avx2, 'avx512': simd_avx512}
  endif
else
  error('tapeflow runs on x86_64 and aarch64, not', host_machine.cpu_family())
endif

# The linker keeps one copy of each inline function, whichever set it was built
# for. So each set is linked into one object, whose symbols are then all made
# local but for the entry point. Unique symbols and LTO would get round that.
simd_is_sealed = simd_sets.keys().length() > 1
# Only MulAdd may fuse, so that machine code can give these loops' very bits.
simd_args = ['-fno-lto', '-fno-math-errno', '-ffp-contract=off'] + quick_gcc_args
simd_link = cpp.cmd_array() + ['-r', '-nostdlib']
if simd_is_sealed
  simd_args += cpp.get_supported_arguments(
    '-fno-gnu-unique',
    '-fno-addrsig',
  )
  simd_link += ['-Wl,--force-group-allocation']
  simd_objcopy = find_program('objcopy', 'llvm-objcopy')
endif

# xsimd 8's AVX-512 does not compile without optimisation.
simd_level = '3'
if get_option('b_sanitize') != 'none'
  simd_level = '1'
  simd_args += sanitized_args + '-DTAPEFLOW_SANITIZED'
endif

simd_objects = []
foreach isa, isa_args : simd_sets
  isa_library = static_library(
    'simd_' + isa,
    simd_sources,
    cpp_args: [simd_args, isa_args, '-DTAPEFLOW_ISA_NAMESPACE=' + isa],
    include_directories: include_dirs,
    implicit_include_directories: false,
    dependencies: xsimd_dep,
    gnu_symbol_visibility: 'hidden',
    override_options: ['optimization=' + simd_level] + as_one_unit,
    pic: true,
    build_by_default: false,
  )
  isa_object = custom_target(
    input: isa_library.extract_all_objects(recursive: false),
    output: isa + '_linked.o',
    command: simd_link + ['@INPUT@', '-o', '@OUTPUT@'],
  )
  if simd_is_sealed
    isa_object = custom_target(
      input: isa_object,
      output: isa + '_sealed.o',
      command: [
        simd_objcopy,
        '--wildcard',
        '--keep-global-symbol=*FillKernelTable*',
        '@INPUT@',
        '@OUTPUT@',
      ],
    )
  endif
  simd_objects += isa_object
endforeach
