assay_layer(validate)
target_link_libraries(assay_validate PUBLIC assay_formats assay_runtime
                      PRIVATE nlohmann_json::nlohmann_json PkgConfig::tomlplusplus PkgConfig::xxhash pugixml::pugixml)
