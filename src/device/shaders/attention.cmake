# Also gives <name>_rolled, which a device that the CPU emulates compiles much sooner.
function(ingot_attention_shaders name)
  ingot_shader(${name} ${ARGN})
  ingot_shader(${name}_rolled ${ARGN} DEFINES ROLLED)
endfunction()

foreach(name prepare gather)
  ingot_shader(attention_${name} attention/${name}.comp)
endforeach()

foreach(pass forward backward)
  set(source attention/matrix_${pass}.comp)
  ingot_attention_shaders(attention_${pass} attention/plain_${pass}.comp)
  ingot_attention_shaders(attention_${pass}_f16 ${source} NEEDS MATRIX_F16)
  ingot_attention_shaders(attention_${pass}_f16_nv2 ${source} NEEDS MATRIX_F16 MATRIX_NV2)
  ingot_shader(attention_${pass}_bf16 ${source} NEEDS MATRIX_BF16)
  ingot_shader(attention_${pass}_bf16_nv2 ${source} NEEDS MATRIX_BF16 MATRIX_NV2)
endforeach()
