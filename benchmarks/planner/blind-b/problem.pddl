;; Model-written.
(define (problem bus-depot-1)
  (:domain bus-depot)
  (:objects bus11 bus12 - single-decker
            bus21 bus22 - double-decker
            charger1 charger2 - charger
            maria tom priya - driver
            airport-route harbour-route school-route - route)
  (:init
    (at bus11 charger1) (at bus12 yard) (at bus21 yard) (at bus22 wash-bay)
    (occupied charger1) (occupied wash-bay) (plugged-in bus11) (charged bus11)
    (charged bus22) (washed bus11) (faulty bus21) (too-tall bus21 harbour-route)
    (too-tall bus22 harbour-route) (available maria) (available tom) (available priya))
  (:goal (and)))
