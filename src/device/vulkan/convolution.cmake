target_sources(ingot_vulkan PRIVATE convolution.c)
ingot_vulkan_shader(convolution_plain convolution/plain.comp)
ingot_vulkan_shader(convolution_f16 convolution/matrix.comp NEEDS MATRIX_F16)
ingot_vulkan_shader(convolution_bf16 convolution/matrix.comp NEEDS MATRIX_BF16)
