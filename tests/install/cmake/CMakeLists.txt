cmake_minimum_required(VERSION 3.13)
project(consumer C)

find_package(mtpool ${WANTED_VERSION} REQUIRED)

add_executable(shared ${HELLO})
target_link_libraries(shared PRIVATE mtpool::mtpool)

if(TARGET mtpool::static)
    add_executable(static ${HELLO})
    target_link_libraries(static PRIVATE mtpool::static)
endif()

if(TARGET mtpool::malloc)
    add_executable(whose_malloc ../whose_malloc.c)
    target_link_libraries(whose_malloc PRIVATE mtpool::malloc)
endif()
