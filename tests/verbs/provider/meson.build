# It has the system library's name, so it lives in a folder where no other program looks.
provider = shared_library('ibverbs', 'provider.c', soversion: 1, include_directories: includes)
