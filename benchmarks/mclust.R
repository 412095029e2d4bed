# Mclust() with its defaults: Rscript mclust.R TRAIN.csv TEST.csv OUT.csv
suppressMessages(library(mclust))
paths <- commandArgs(trailingOnly = TRUE)
train <- as.matrix(read.csv(paths[1]))
test <- as.matrix(read.csv(paths[2]))
set.seed(0)
seconds <- system.time(fit <- Mclust(train, verbose = FALSE))[["elapsed"]]
variance <- fit$parameters$variance
sigma <- if (ncol(train) == 1) rep_len(variance$sigmasq, fit$G) else variance$sigma
write.csv(data.frame(
  log_evidence = dens(test, fit$modelName, fit$parameters, logarithm = TRUE),
  component = predict(fit, test)$classification,
  structure = fit$modelName, components = fit$G, bic = -fit$bic, seconds = seconds,
  smallest = min(colSums(fit$z))
), paths[3], row.names = FALSE)
writeLines(format(as.vector(sigma), digits = 17), paste0(paths[3], ".sigma"))
